"""From files to rows. A reader yields `Row`s, and each of its errors names the file and the place."""
