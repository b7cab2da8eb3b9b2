"""From a customer's events to their risk: window, features, network and bundle."""
