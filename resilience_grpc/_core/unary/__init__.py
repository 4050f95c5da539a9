"""Other ways to answer a unary call: fallbacks, collapsing and batching."""
