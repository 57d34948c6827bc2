"""A Boolean command-line flag for config_setting to match."""

bool_flag = rule(implementation = lambda _ctx: [], build_setting = config.bool(flag = True))
