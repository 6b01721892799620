"""Tables, matrices and corpora from files."""
