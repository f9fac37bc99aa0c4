//! The MCP server that the examples guard.

use http::request::Parts;
use mcp_rate_limit::ClientInfo;
use rmcp::{
    handler::server::tool::Extension,
    tool, tool_router,
    transport::{
        StreamableHttpService, streamable_http_server::session::local::LocalSessionManager,
    },
};

#[derive(Clone)]
pub(crate) struct Tools;

#[tool_router(server_handler)]
impl Tools {
    #[tool(description = "Greets the OAuth client that is calling")]
    fn greet(&self, Extension(head): Extension<Parts>) -> String {
        let client: Option<&ClientInfo> = head.extensions.get();
        format!(
            "Hello, {}!",
            client
                .and_then(|client| client.metadata().client_name())
                .unwrap_or("stranger")
        )
    }
}

pub(crate) fn mcp_server() -> StreamableHttpService<Tools, LocalSessionManager> {
    StreamableHttpService::new(|| Ok(Tools), Default::default(), Default::default())
}
