import NetQueueCore

/// Where a proxy is, without the user and password that its URL may hold.
struct ProxyAddress: CustomStringConvertible {
    /// Nil if the URL is not valid.
    let origin: Origin?
    /// False for SOCKS, which passes bytes on without reading them.
    let speaksHTTP: Bool

    /// Reads a URL as libcurl does, where the scheme is optional and the default port is 1080. Nil for no proxy.
    init?(_ url: String?) {
        guard let url, !url.isEmpty else { return nil }
        let parts = url.cut(at: ":").flatMap { $0.after.hasPrefix("//") ? $0 : nil }
        let scheme = parts?.before.lowercased() ?? "http"
        let rest = parts.map { String($0.after.dropFirst(2)) } ?? url
        // A password may hold any character, so everything up to the last "@" goes.
        let authority = rest.fields(separatedBy: "@").last?.fields(separatedBy: "/").first ?? ""
        let hasPort = authority.fields(separatedBy: "]").last?.contains(":") == true
        origin = try? Origin("http://" + authority + (hasPort ? "" : scheme == "https" ? ":443" : ":1080"))
        speaksHTTP = !scheme.hasPrefix("socks")
    }

    var description: String { origin.map { "the proxy \($0.host):\($0.port)" } ?? "the proxy" }
}
