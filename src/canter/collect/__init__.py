"""Steps environments with a policy, and cuts the steps into rollouts. Private."""
