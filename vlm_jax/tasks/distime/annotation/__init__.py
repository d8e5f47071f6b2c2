"""InternVid-TG labelling: from raw videos to model-labelled training data."""
