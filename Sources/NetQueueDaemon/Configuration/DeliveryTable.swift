import NetQueueCore
import NetQueueJobs

// The keys that `[delivery]` and each upstream share.

extension DeliverySettings {
    /// Overrides the settings that the table has keys for.
    mutating func read(_ table: Table) throws {
        try table.read("concurrency", into: &concurrency) { try $0.integer(in: 1...65536) }
        try table.read("rate", into: &rate) { try $0.rate() }
        try table.read("probe_max", into: &probeMax) { try $0.positiveDuration() }
        try table.read("expire", into: &expire) { try $0.duration(by: Setting.positiveDuration, orEndless: "never") }
        try table.read("max_backlog", into: &maxBacklog) { try $0.positiveSize() }
        try table.read("redirect_origins", into: &redirectOrigins) { try $0.list { try $0.origin() } }

        try table.read("max_attempts", into: &retry.maxAttempts) { try $0.integer(in: 1...1_000_000_000) }
        try table.read("backoff_min", into: &retry.backoffMin) { try $0.positiveDuration() }
        try table.read("backoff_max", into: &retry.backoffMax) { try $0.positiveDuration() }
        try table.read("retry_on", into: &retry.retryOn) { try $0.list { try $0.status() } }
        try table.read("success_on", into: &retry.successOn) { try $0.list { try $0.status() } }
        if let rules = table["answer"] { answerRules = try AnswerRule.list(in: rules) + answerRules }

        try table.read("connect_timeout", into: &transfer.connectTimeout) { try $0.positiveDuration() }
        try table.read("timeout", into: &transfer.timeout) { try $0.positiveDuration() }
        try table.read("public_only", into: &transfer.publicOnly) { try $0.flag() }
        try table.read("http_version", into: &transfer.forcesHTTP1, as: Self.forcesHTTP1)
        try table.read("proxy", into: &transfer.proxy, as: Self.proxy)
        try table.read("ca_file", into: &transfer.caFile) { try $0.pemFile(holding: "CERTIFICATE") }
        // An inherited key belongs to the inherited certificate.
        if table.has("client_cert") { transfer.clientKey = nil }
        try table.read("client_cert", into: &transfer.clientCertificate) { try $0.pemFile(holding: "CERTIFICATE") }
        try table.read("client_key", into: &transfer.clientKey) { try $0.pemFile(holding: "PRIVATE KEY") }
    }

    /// Throws if settings contradict each other, and blames a key that the table has.
    func validate(as table: Table) throws {
        if retry.backoffMin > retry.backoffMax {
            throw table.error(
                table.has("backoff_min") ? "backoff_min" : "backoff_max",
                "backoff_min (\(retry.backoffMin.exactText)) is longer than backoff_max (\(retry.backoffMax.exactText))"
            )
        }
        if let status = retry.retryOn.first(where: retry.successOn.contains) {
            throw table.error(
                table.has("retry_on") ? "retry_on" : "success_on", "\(status) is in both retry_on and success_on")
        }
        if transfer.clientKey != nil, transfer.clientCertificate == nil {
            throw table.error("client_key", "a key needs its certificate; set client_cert too")
        }
        if let path = transfer.clientCertificate, transfer.clientKey == nil,
            try !Setting.file(path, holds: "PRIVATE KEY")
        {
            throw table.error("client_cert", "\(path) holds no private key; set client_key too")
        }
    }

    private static func forcesHTTP1(_ setting: Setting) throws -> Bool {
        let choices = #""1.1", or "2" for HTTP/2 where the server offers it"#
        let version = try setting.text(choices).trimmed
        guard version == "1.1" || version == "2" else { throw setting.error("expected \(choices)") }
        return version == "1.1"
    }

    /// A proxy's URL may hold a password, so it is never quoted.
    private static func proxy(_ setting: Setting) throws -> String {
        let schemes = ["http", "https", "socks4", "socks4a", "socks5", "socks5h"]
        let url = try setting.text("a URL in quotes").trimmed
        guard url.contains("://") else {
            guard url.utf8.allSatisfy({ $0 > 0x20 }) else { throw setting.error("the proxy's address has a space") }
            return url
        }
        guard let (scheme, rest) = url.cut(at: ":"), schemes.contains(scheme.lowercased()), rest.utf8.count > 2,
            url.utf8.allSatisfy({ $0 > 0x20 })
        else {
            throw setting.error(
                "expected a URL such as \"http://proxy:3128\", with one of the schemes \(schemes.joined(separator: ", "))"
            )
        }
        return url
    }
}

extension Upstream {
    /// Reads an upstream's table, whose gateway's keys have already been read.
    init(name: String, _ table: Table, defaults: DeliverySettings) throws {
        let url = try table["url"]?.converted { try $0.url() }
        let credential = try table["credential"]?.name()
        let probe = try table["probe"].map { try Probe(Table($0)) }
        var delivery = defaults
        try delivery.read(table)
        try table.refuseUnknownKeys()
        guard let url else { throw table.error("url", "an upstream needs a URL, such as \"https://shop.example/api\"") }
        guard url.query == nil else {
            throw table.error("url", "paths are added to this URL, so it cannot have a query")
        }
        try delivery.validate(as: table)
        self.init(name: name, url: url, delivery: delivery)
        self.credential = credential
        self.probe = probe
    }
}

extension Upstream.Probe {
    fileprivate init(_ table: Table) throws {
        let url = try table["url"]?.converted { try $0.url() }
        let status = try table["status"]?.status() ?? 204
        try table.refuseUnknownKeys()
        guard let url else { throw table.error("url", "a probe needs a URL, such as \"http://shop.example/ping\"") }
        self.init(url: url, status: status)
    }
}
