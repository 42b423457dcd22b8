#!/bin/sh
# Stands in for an agent: prints the arguments and variables that it was given.
printf '%s\n' "$*"
env
