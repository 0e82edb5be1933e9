from packline.airflow import PacklinePlugin  # noqa: F401
