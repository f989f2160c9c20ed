"""scikit-learn estimators, pixel by pixel. Only a caller who has one imports scikit-learn."""
