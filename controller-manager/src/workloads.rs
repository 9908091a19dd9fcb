//! The controllers that turn templates into pods.

use kelpie_client::Manager;

pub fn add(manager: Manager) -> Manager {
    manager
}
