"""Model selection and fitting: sample the rows, select the terms, count all rows."""
