"""The housing table of Andrew Ng's course has four rows and five parameters, so XᵀX has no inverse."""

import numpy as np

import derivjax as dj

# square feet, bedrooms, floors, age in years
X = np.array([[2104, 5, 1, 45], [1416, 3, 2, 40], [1534, 3, 2, 30], [852, 2, 1, 36]])
price = np.array([460, 232, 315, 178])

design = np.column_stack([np.ones(4), X])  # x0 = 1
rank = np.linalg.matrix_rank(design)
print(f"XᵀX is 5 x 5 with rank {rank}, so a whole line of θ solves XᵀXθ = Xᵀy.")

result = dj.fit(dj.models.LinearRegression(), X, price)
theta = np.append(result.params.bias, result.params.weights)
print("fit returns the θ with the smallest weights:", theta.round(3).tolist())

unseen = np.linalg.svd(design)[2][-1]  # the direction along which no prediction changes
other = theta + 100 * unseen
print("Another solution:", other.round(3).tolist())
print("Both give the prices exactly:", result.predict(X).round(6), (design @ other).round(6))
