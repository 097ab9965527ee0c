"""Fit, pick the rank, and predict. It needs only the package itself."""

from sklearn_compfact import PairwiseMatrixFactorization, PairwiseMatrixFactorizationCV
from sklearn_compfact.datasets import make_comparisons
from sklearn_compfact.metrics import pairwise_log_loss

# Rows are (user, first item, second item), and y is 1 where the first item won.
X, y = make_comparisons(n_users=200, n_items=50, rank=3, n_comparisons=15_000, random_state=0)
X_train, y_train, X_test, y_test = X[:12_000], y[:12_000], X[12_000:], y[12_000:]

model = PairwiseMatrixFactorization(random_state=0).fit(X_train, y_train)
print(f"The default fit found rank {model.rank_}; the true rank is 3.")

search = PairwiseMatrixFactorizationCV(random_state=0).fit(X_train, y_train)
print(f"Cross-validation picked rank {search.n_components_}.")

shared = PairwiseMatrixFactorization(n_components=0).fit(X_train, y_train)
for name, fitted in (("Personal tastes", model), ("One global ranking", shared)):
    loss = pairwise_log_loss(y_test, fitted.predict_proba(X_test))
    print(f"{name}: held-out log-loss {loss:.3f}, accuracy {fitted.score(X_test, y_test):.3f}")

for user in (0, 1, 2):
    chance = model.predict_preference(user, 7, 8)
    print(f"User {user} prefers item 7 to item 8 with probability {chance:.2f}.")
