"""The five papers' systems, and what they share: splitting, fitting, search, balancing and figures."""
