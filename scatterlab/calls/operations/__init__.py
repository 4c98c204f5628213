"""One definition per operation: its builder, rules, writes, example and random samples."""
