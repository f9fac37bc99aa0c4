//! The real rmcp client, against a real rmcp server.

#[path = "../../examples/common/mod.rs"]
mod server;

use axum::{Extension, Router};
use mcp_rate_limit::{ClientInfo, ClientMetadata, RefusalStyle};
use rmcp::{
    ServiceError, ServiceExt,
    model::{CallToolRequestParams, CallToolResult},
    transport::StreamableHttpClientTransport,
};

use crate::support::*;

/// What the second call under a limit of one gives. The connection must outlive it.
async fn refused_call(style: RefusalStyle) -> Result<CallToolResult, ServiceError> {
    let client_info = Extension(ClientInfo::new(
        "c",
        ClientMetadata::default().with_client_name("Notes"),
    ));
    let limits = policy(calls(1)).refusal_style(style).build().unwrap();
    let address = serve(
        Router::new()
            .nest_service("/mcp", server::mcp_server())
            .layer(limits)
            .layer(client_info),
    )
    .await;
    let client = ()
        .serve(StreamableHttpClientTransport::from_uri(format!(
            "http://{address}/mcp"
        )))
        .await
        .unwrap();
    let greet = || client.call_tool(CallToolRequestParams::new("greet"));
    assert_eq!(
        greet().await.unwrap().content[0].as_text().unwrap().text,
        "Hello, Notes!"
    );
    let outcome = greet().await;
    assert_eq!(client.list_all_tools().await.unwrap().len(), 1);
    outcome
}

#[tokio::test]
async fn rmcp_sees_a_429_with_its_wait() {
    let error = refused_call(RefusalStyle::Http429).await.unwrap_err();
    assert!(
        format!("{error:?}").contains("status: 429, retry_after: Some("),
        "{error:?}"
    );
}

#[tokio::test]
async fn rmcp_sees_the_error_with_its_data() {
    let Err(ServiceError::McpError(error)) = refused_call(RefusalStyle::JsonRpcError).await else {
        panic!("no MCP error")
    };
    assert_eq!(
        (error.code.0, &error.data.unwrap()["limit"]),
        (429, &1.into())
    );
}

#[tokio::test]
async fn rmcp_sees_the_tool_result() {
    let result = refused_call(RefusalStyle::ToolResult).await.unwrap();
    assert_eq!(result.is_error, Some(true));
    assert!(
        result.content[0]
            .as_text()
            .unwrap()
            .text
            .contains("Retry in")
    );
}
