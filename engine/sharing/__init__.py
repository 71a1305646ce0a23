"""How tenants share the cluster: which jobs their quotas guarantee, their limits, and their fair shares."""
