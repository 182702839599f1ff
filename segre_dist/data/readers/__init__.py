"""One file for each kind of input. A reader yields `Row`s, and each of its errors names the file and the place."""
