import NetQueueCore

/// Translates URLs and cookie scopes in headers between upstream and gateway, so a browser stays on the gateway.
struct HeaderRewriter: Sendable {
    private let base: RawURL
    /// The base's path without its last slash, so empty at the root.
    private let prefix: String

    init(base: RawURL) {
        self.base = base
        prefix = base.path.hasSuffix("/") ? String(base.path.dropLast()) : base.path
    }

    /// Points `Origin` and `Referer` at the upstream if they name the gateway, so that the upstream's CSRF checks pass.
    func rewrite(request headers: inout Headers, gateway: @autoclosure () -> String) {
        if headers[.origin]?.equalsIgnoringCase(gateway()) == true { headers[.origin] = base.origin.description }
        if let page = headers[.referer], page.hasPrefix(gateway() + "/") {
            headers[.referer] = base.origin.description + prefix + page.dropFirst(gateway().count)
        }
    }

    func rewrite(response headers: inout Headers, from url: RawURL, gateway: @autoclosure () -> String) {
        guard headers.contains(.location) || headers.contains(.setCookie) else { return }
        headers = Headers(
            headers.map { header in
                let value =
                    switch header.name {
                    case .location: location(header.value, from: url, gateway: gateway())
                    case .setCookie: cookie(header.value)
                    default: header.value
                    }
                return value == header.value ? header : Header(header.name, value)
            })
    }

    /// Maps a `Location` under the base URL to the gateway, and keeps it relative if it was.
    private func location(_ value: String, from url: RawURL, gateway: String) -> String {
        guard let resolved = try? url.resolving(value) else { return value }
        let fragment = value.cut(at: "#").map { "#" + $0.after } ?? ""
        let isAbsolute = value.hasPrefix("//") || (try? RawURL(value)) != nil
        guard resolved.isUnder(base), resolved.target.utf8.starts(with: prefix.utf8) else {
            // Outside the base URL, a relative value must become absolute, or it would resolve against the gateway.
            return isAbsolute ? value : resolved.description + fragment
        }
        if !isAbsolute, prefix.isEmpty || !value.hasPrefix("/") { return value }
        let rest = String(decoding: resolved.target.utf8.dropFirst(prefix.utf8.count), as: UTF8.self)
        let target = rest.hasPrefix("/") ? rest : "/" + rest
        let looksLikeHost = target.hasPrefix("//") || target.hasPrefix("/\\")
        return (isAbsolute || looksLikeHost ? gateway : "") + target + fragment
    }

    /// Moves a cookie's scope (RFC 6265, section 4.1.2) from the upstream to the gateway.
    private func cookie(_ line: String) -> String {
        let fields = line.fields(separatedBy: ";")
        let names = fields.dropFirst().map { $0.lowercased().filter { $0 != " " } }
        // Many clients do not send a Secure cookie over plain http, even on loopback, so the attribute is dropped.
        // Browsers do send it, and reject these kinds of cookie without the attribute.
        let needsSecure =
            line.lowercased().hasPrefix("__secure-") || line.lowercased().hasPrefix("__host-")
            || names.contains("samesite=none") || names.contains("partitioned")
        let attributes = fields.dropFirst().compactMap { field -> String? in
            let (name, value) = field.cut(at: "=") ?? (field, "")
            switch name.trimmed.lowercased() {
            case "domain": return coversUpstream(domain: value.trimmed.lowercased()) ? nil : field
            case "path": return path(ofCookie: value.trimmed).map { name + "=" + $0 } ?? field
            case "secure": return base.origin.isSecure && !needsSecure ? nil : field
            default: return field
            }
        }
        return (fields.prefix(1) + attributes).joined(separator: ";")
    }

    private func coversUpstream(domain: String) -> Bool {
        ("." + base.origin.host).hasSuffix(domain.hasPrefix(".") ? domain : "." + domain)
    }

    private func path(ofCookie path: String) -> String? {
        if path.hasPrefix(prefix + "/") { return String(path.dropFirst(prefix.count)) }
        return path.hasPrefix("/") && (prefix + "/").hasPrefix(path.hasSuffix("/") ? path : path + "/") ? "/" : nil
    }
}
