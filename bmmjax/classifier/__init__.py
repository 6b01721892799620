"""The non-naive Bayes classifier: its members, their pool and the estimator."""
