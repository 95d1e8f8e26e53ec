"""The file format of saved distributions and classifiers."""
