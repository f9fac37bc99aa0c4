//! What is particular to Redis. `stores` has what it shares with memory.

mod cluster;
mod failure;
mod parity;
mod sharing;
