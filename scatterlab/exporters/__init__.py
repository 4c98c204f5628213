"""Our own lowering, torch's two exporters, and graph rewrites."""
