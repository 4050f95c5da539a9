"""From a policy to the plan that each method follows, and the state that plans share."""
