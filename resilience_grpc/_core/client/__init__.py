"""One outbound call: its attempts, what each holds, and whether another follows."""
