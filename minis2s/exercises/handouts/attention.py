"""Exercise 10: attention. The rules are at the top of backward.py.

Each decoder step has a query. It scores the key of every source token, turns the scores into
weights with a softmax, and takes the weighted mean of the tokens' values.

Shapes: B sentences, T queries, S source tokens, H features of a query or a key, M of a value.
The sentences come first here, since `a @ b` multiplies the matrices in the last two axes, once
for each sentence. `a.swapaxes(1, 2)` transposes each sentence's matrix.
"""

import numpy as np

Array = np.ndarray
Arrays = tuple[Array, ...]


def attention_forward(
    queries: Array, keys: Array, values: Array, mask: Array
) -> tuple[Array, Arrays]:
    """queries is (B, T, H), keys (B, S, H) and values (B, S, M). mask is (B, S), 0.0 at padding."""
    scores = queries @ keys.swapaxes(1, 2) / np.sqrt(keys.shape[2])  # (B, T, S)
    scores = np.where(mask[:, None, :] == 1, scores, -np.inf)  # so padding gets the weight 0
    weights = np.exp(scores - scores.max(axis=2, keepdims=True))
    weights /= weights.sum(axis=2, keepdims=True)  # a softmax over the source tokens
    y = weights @ values  # (B, T, M)
    return y, (queries, keys, values, mask, weights)


def attention_backward(dy: Array, cache: Arrays) -> Arrays:
    """dy is (B, T, M). Return (dqueries, dkeys, dvalues). The mask has no gradient.

    Unlike in exercise 4, no logarithm follows this softmax. Work out ∂weights[j]/∂scores[k] for
    one query first, for j = k and for j ≠ k. Subtracting the maximum does not change a softmax.
    """
    queries, keys, values, mask, weights = cache
    dvalues = weights.swapaxes(1, 2) @ dy  # the answer starts here
    dweights = dy @ values.swapaxes(1, 2)
    shared = (weights * dweights).sum(axis=2, keepdims=True)  # through the softmax's denominator
    dscores = weights * (dweights - shared)
    dproducts = dscores / np.sqrt(keys.shape[2])
    return dproducts @ keys, dproducts.swapaxes(1, 2) @ queries, dvalues
