//! The built-in controllers, the scheduler among them.
