"""Out-of-distribution detection: find unfamiliar rows and cells, and raise their uncertainty.

A model can be confident of a row that is unlike any that it was trained on, and held-out labels
cannot correct that, since there are none for such rows. This package judges a row from the user's
own columns, in two ways: as a whole, by its distance from the known rows, and cell by cell.

The files, in the order of the flow
-----------------------------------
- `encoder`: reads a row as a point, as shares of known words, and as a mask of odd cells. The audit
  uses its points too.
- `words`: the out-of-vocabulary rate of a text, or of a sparse row of counts.
- `remoteness`: the Mahalanobis distance to the nearest prototype of the predicted class, and its
  empirical tail probability.
- `odd_cells`: multiple imputation of odd cells, and a search for columns that the model ignores.
- `score`: the novelty score, and the share of each row's belief that goes to the vertices.

Terms
-----
The docstring of `_calibration` defines audit, held-out prediction and members.

known rows
    The rows, of the model's classes, that were given to `fit`. They define what is *ordinary*.
    Statistics of theirs are computed *as if new*: as they would be had the row been left out.
out of scope
    Of a class that the model does not have. A frozen model may be given such labelled rows.
guess
    The position of the class that the model itself finds likeliest for a row.
point
    A row's numbers and categories as a standardised vector, in which distances mean something.
bag
    The columns of a wide table that are mostly zero, such as word counts. A non-zero cell is read
    as one occurrence of a word.
remoteness
    How far a row is from the known ones: its log squared distance to those of its guessed class,
    plus a term for its unknown words.
surprise
    Minus the log of an empirical tail probability: of the share of ordinary rows that score at
    least as high. On ordinary rows it is roughly exponential with mean 1, and the highest twentieth
    begins at 3. Unless another score is named, it is the surprise of the remoteness.
odd cell
    A cell unlike any in its column: a number far outside the column's range, a *gap* (a missing
    value) or a new category where those hardly occurred, or a text without a known word.
swap
    An ordinary cell of a column, which is imputed in place of an odd one.
inert column
    A column that cannot change the model's prediction.
vertex
    A corner of the probability simplex, which is the belief that one class is certain. Belief that
    is split between vertices is pure *ignorance*: it has no aleatoric uncertainty, and as much
    epistemic uncertainty as its mean allows.

Array axes are given in brackets. Probabilities here are (row, class).
"""
