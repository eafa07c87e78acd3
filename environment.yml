# micromamba create -f environment.yml && micromamba activate abcopula
# The packages that decide the stored outputs have the versions in uv.lock; a test keeps the two in step.
name: abcopula
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - matplotlib-base=3.11.2
  - numpy=2.4.6
  - scipy=1.17.1
  - click>=8.2
  - filelock>=3.16
  - ipykernel>=6.29
  - ipywidgets>=8.1
  - joblib>=1.5
  - jupyter>=1.1
  - latex2mathml>=3.77
  - nbval>=0.11
  - numba>=0.63
  - pandas>=3.0
  - papermill>=2.6
  - pillow>=11
  - psutil>=6
  - pyarrow>=20
  - pyyaml>=6
  - seaborn-base>=0.13
  - threadpoolctl>=3.5
  - tqdm>=4.66
  # For the tests
  - hatchling>=1.27
  - hypothesis>=6.100
  - pytest>=8
  - pytest-xdist>=3.6
  - pip
  - pip:
      - --editable .
