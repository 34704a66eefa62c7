# conda env create -f environment.yml && conda activate dispersion-book && make book BIN=
name: dispersion-book
channels: [conda-forge, nodefaults]
dependencies:
  - python 3.14.*
  - cloudpickle >=3.1
  - cvxpy >=1.10
  - joblib >=1.6
  - matplotlib-base >=3.11
  - numba >=0.68
  - numpy >=2.5
  - scipy >=1.18
  - tqdm >=4.70
  - biopython
  - cmaes
  - distributed
  - hatchling >=1.33
  - jupyter-book >=1.0.4,<2
  - jupyterlab
  - jupytext
  - make
  - mypy
  - nbval 0.11.0
  - networkx >=3.7
  - optuna >=5.1
  - pandas
  - pylatexenc
  - pytest
  - pytest-xdist
  - ruff
  - ruptures
  - scikit-learn
  - pip
  - pip:
      - playwright
      - sphinx-mathjax-offline
      - sphinx-proof
      - -e .
