"""The models that we train, with their datasets. Only this part of the package needs PyG."""
