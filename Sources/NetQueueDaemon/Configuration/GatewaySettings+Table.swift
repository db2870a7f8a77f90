import NetQueueCore
import NetQueueGateway
import NetQueueHTTPServer

extension GatewaySettings {
    mutating func read(_ table: Table) throws {
        try table.read("listen", into: &listen) { setting in
            var address = try ListenAddress(parsing: setting.text("an address in quotes, such as \"127.0.0.1:8080\""))
            if case .unix(let path) = address { address = .unix(path: setting.resolve(path)) }
            try address.validate()
            return address
        }
        try table.read("cache", into: &cache) { try $0.choice() }
        try table.read("queue", into: &queue) { try $0.list(of: Self.pathPrefix) }
        try table.read("never_queue", into: &neverQueue) { try $0.list(of: Self.pathPrefix) }
        try table.read("offline_paths", into: &offlinePaths) { try $0.list(of: Self.pathPrefix) }
        try table.read("identity", into: &identity) { try $0.name() }
        try table.read("identity_headers", into: &identityHeaders) { try $0.list(of: Self.headerName) }
        try table.read("resend_unanswered", into: &resendUnanswered) { try $0.flag() }
        try table.read("queue_after", into: &queueAfter) { try $0.duration() }
        try table.read("allow_origins", into: &allowOrigins) { try $0.list(of: Self.browserOrigin) }
    }

    private static func pathPrefix(_ setting: Setting) throws -> String {
        let path = try setting.text("a path in quotes, such as \"/login\"")
        try RawURL.validate(target: path)
        guard !path.utf8.contains(where: "?#*".utf8.contains) else {
            throw setting.error("a path covers everything beneath it, and takes no wildcard, query or fragment")
        }
        return path
    }

    private static func headerName(_ setting: Setting) throws -> Header.Name {
        let name = try setting.text()
        guard name.isToken else { throw setting.error("expected only a header's name, such as \"X-API-Key\"") }
        return Header.Name(name)
    }

    /// Besides web pages, there are apps and extensions, such as `tauri://localhost`.
    private static func browserOrigin(_ setting: Setting) throws -> String {
        let text = try setting.text().trimmed.lowercased()
        guard let (scheme, rest) = text.cut(at: ":"), rest.hasPrefix("//"), scheme.isToken, scheme != "file",
            !text.contains("*")
        else {
            throw setting.error("name each origin in full, as in \"http://localhost:3000\"; there are no wildcards")
        }
        if scheme == "http" || scheme == "https" { return try setting.origin().description }
        return text.hasSuffix("/") ? String(text.dropLast()) : text
    }
}
