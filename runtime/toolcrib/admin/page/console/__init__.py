"""The page as a service. People sign in by OIDC, and its account vouches for them."""
