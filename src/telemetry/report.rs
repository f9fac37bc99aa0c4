//! The log lines and metrics of decisions.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Counter, Outcome, Throttle};

fn decisions(endpoint: &str, rule: &str, outcome: &str) -> Counter {
    Counter::new(
        "mcp_rate_limit_decisions_total",
        &[("endpoint", endpoint), ("rule", rule), ("outcome", outcome)],
    )
}

/// Reports what one rule decides.
#[derive(Debug)]
pub(crate) struct RuleReport {
    full_name: String,
    admitted: Counter,
    refused: Counter,
    shadowed: Counter,
    throttle: Throttle,
}

impl RuleReport {
    pub(crate) fn new(endpoint: &str, rule: &str) -> Self {
        let full_name = format!("{rule}:{endpoint}");
        Self {
            admitted: decisions(endpoint, &full_name, "admitted"),
            refused: decisions(endpoint, &full_name, "refused"),
            shadowed: decisions(endpoint, &full_name, "shadowed"),
            throttle: Throttle::default(),
            full_name,
        }
    }

    #[inline]
    pub(crate) fn admitted(&self) {
        self.admitted.increment(1);
    }

    /// The rule had no room for a request.
    pub(crate) fn exceeded(&self, shadow: bool, address: Option<IpAddr>, now: u64) {
        let (counter, what) = if shadow {
            (&self.shadowed, "Shadow rule would throttle")
        } else {
            (&self.refused, "Rate limit throttle for")
        };
        counter.increment(1);
        if let Some(suppressed) = self.throttle.pass(now) {
            let suppressed = Some(suppressed).filter(|&count| count > 0);
            tracing::warn!(
                suppressed,
                "[MCP] {what} {}: {}",
                masked(address),
                self.full_name
            );
        }
    }
}

/// Reports the decisions that no rule makes.
#[derive(Debug)]
pub(crate) struct ScopeReport {
    endpoint: String,
    exempt: Counter,
    blocked: Counter,
    unavailable: Counter,
}

impl ScopeReport {
    pub(crate) fn new(endpoint: &str) -> Self {
        Self {
            endpoint: endpoint.to_owned(),
            exempt: decisions(endpoint, "", "exempt"),
            blocked: decisions(endpoint, "", "blocked"),
            unavailable: decisions(endpoint, "", "unavailable"),
        }
    }

    #[inline]
    pub(crate) fn count(&self, outcome: Outcome) {
        match outcome {
            Outcome::Admitted | Outcome::Shadowed | Outcome::Refused => {}
            Outcome::Exempt => self.exempt.increment(1),
            Outcome::Blocked => self.blocked.increment(1),
            Outcome::Unavailable => self.unavailable.increment(1),
            Outcome::BadInput(cause) => {
                let labels = [("endpoint", self.endpoint.as_str()), ("cause", cause)];
                Counter::new("mcp_rate_limit_bad_input_total", &labels).increment(1);
            }
        }
    }
}

fn masked(address: Option<IpAddr>) -> String {
    let network = address
        .and_then(|address| IpNet::new(address, if address.is_ipv4() { 24 } else { 48 }).ok());
    network.map_or_else(
        || "an unknown address".to_owned(),
        |network| network.network().to_string(),
    )
}
