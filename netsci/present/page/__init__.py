"""The report as one offline page. Python measures and packs; the modules in `scripts/` draw."""
