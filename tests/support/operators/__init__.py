"""Imitations of the operators that make gangs, for the real control plane.

Each module has KINDS, of which users write the first; `build`, which makes such an object; `reconcile`, which takes one
step towards what it asks; and perhaps `admit`, the operator's webhook for the pods with the label WEBHOOK_LABEL. Names,
labels, owners and the order of events are those of the version that the module names. All is in the default namespace.
"""
