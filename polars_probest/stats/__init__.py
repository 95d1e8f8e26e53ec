"""Statistical functions of count arrays and sample sizes."""
