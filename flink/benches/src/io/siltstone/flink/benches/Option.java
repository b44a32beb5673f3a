package io.siltstone.flink.benches;

/** A command-line option, given as {@code --name value}. */
public record Option(String name, String fallback, String help) {}
