load_from:
  - python_module:
      module_name: hvti_assets.definitions
      location_name: hvti
