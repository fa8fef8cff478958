"""The analysis behind the int32 rules: follow sizes through the code, and see where 32 bits must hold one."""
