//! What the code has promised: to its users, and to its own readers.

mod layers;
mod library;
