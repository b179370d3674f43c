"""Learns to read handwritten digits. The data, by E. Alpaydin and C. Kaynak (UCI), comes with scikit-learn."""

import sys

import joblib
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC

images, labels = load_digits(return_X_y=True)
train_images, test_images, train_labels, test_labels = train_test_split(images, labels, random_state=0)
model = SVC(gamma=0.001).fit(train_images, train_labels)
print(f"accuracy {model.score(test_images, test_labels):.3f} on {len(test_labels)} unseen digits")
joblib.dump(model, sys.argv[1])
