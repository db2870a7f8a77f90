import FoundationEssentials
import NetQueueCore
import NetQueueGateway
import NetQueueHTTPServer
import NetQueueJobs

// The keys that `[delivery]` and each `[upstream.NAME]` share.
extension DeliverySettings {
    /// Overrides the settings that the table has keys for.
    mutating func read(_ table: ConfigTable) throws {
        try table.read("concurrency", into: &concurrency) { try $0.integer(in: 1...65536) }
        try table.read("rate", into: &rate) { try $0.rate() }
        try table.read("probe_max", into: &probeMax) { try $0.positiveDuration() }
        try table.read("expire", into: &expire) { try $0.duration(orEndless: "never", by: $0.positiveDuration) }
        try table.read("max_backlog", into: &maxBacklog) { try $0.positiveSize() }
        try table.read("when_full", into: &whenFull) { try $0.choice() }
        try table.read("order", into: &order) { try $0.choice() }
        try table.read("metered", into: &metered) { try $0.metering() }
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
        // A new certificate drops the inherited key, which belongs to the inherited certificate.
        if table.has("client_cert") { transfer.clientKey = nil }
        try table.read("client_cert", into: &transfer.clientCertificate) { try $0.pemFile(holding: "CERTIFICATE") }
        try table.read("client_key", into: &transfer.clientKey) { try $0.pemFile(holding: "PRIVATE KEY") }
    }

    /// Throws if settings contradict each other. The error names a key that this table has, not an inherited one.
    func validate(as table: ConfigTable) throws {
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
            try !ConfigSetting.file(path, holds: "PRIVATE KEY")
        {
            throw table.error("client_cert", "\(path) holds no private key; set client_key too")
        }
    }

    private static func forcesHTTP1(_ setting: ConfigSetting) throws -> Bool {
        let choices = #""1.1", or "2" for HTTP/2 where the server offers it"#
        let version = try setting.text(choices).trimmed
        guard version == "1.1" || version == "2" else { throw setting.error("expected \(choices)") }
        return version == "1.1"
    }

    /// A proxy's URL may hold a password, so it is never quoted.
    private static func proxy(_ setting: ConfigSetting) throws -> String {
        let schemes = ["http", "https", "socks4", "socks4a", "socks5", "socks5h"]
        let url = try setting.text("a URL in quotes").trimmed
        let hasSpace = url.utf8.contains { $0 <= 0x20 }
        guard url.contains("://") else {
            if hasSpace { throw setting.error("the proxy's address has a space") }
            return url
        }
        guard !hasSpace, let (scheme, rest) = url.cut(at: ":"), schemes.contains(scheme.lowercased()),
            rest.utf8.count > 2
        else {
            throw setting.error(
                "expected a URL such as \"http://proxy:3128\", with one of the schemes \(schemes.joined(separator: ", "))"
            )
        }
        return url
    }
}

extension Upstream {
    /// Reads an upstream's table. The gateway's keys must have been read first, or they count as unknown.
    init(name: String, _ table: ConfigTable, defaults: DeliverySettings) throws {
        let url = try table["url"]?.converted { try $0.url() }
        let credential = try table["credential"]?.name()
        let probe = try table.table("probe").map { try Self.probe($0) }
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

    private static func probe(_ table: ConfigTable) throws -> Probe {
        let url = try table["url"]?.converted { try $0.url() }
        let status = try table["status"]?.status() ?? 204
        try table.refuseUnknownKeys()
        guard let url else { throw table.error("url", "a probe needs a URL, such as \"http://shop.example/ping\"") }
        return Probe(url: url, status: status)
    }
}

extension GatewaySettings {
    mutating func read(_ table: ConfigTable) throws {
        try table.read("listen", into: &listen) { try $0.listenAddress() }
        try table.read("cache", into: &cache) { try $0.choice() }
        try table.read("queue", into: &queue) { try $0.list(of: Self.pathPrefix) }
        try table.read("never_queue", into: &neverQueue) { try $0.list(of: Self.pathPrefix) }
        try table.read("offline_paths", into: &offlinePaths) { try $0.list(of: Self.pathPrefix) }
        try table.read("identity", into: &identity) { try $0.name() }
        try table.read("identity_headers", into: &identityHeaders) { try $0.list(of: Self.headerName) }
        try readIdentitySource(table)
        try readOfflineKeys(table)
        try table.read("resend_unanswered", into: &resendUnanswered) { try $0.flag() }
        try table.read("queue_after", into: &queueAfter) { try $0.duration() }
        if queueAfter != nil, listen == nil {
            throw table.error("queue_after", "only a gateway has this; set listen too")
        }
        try table.read("allow_origins", into: &allowOrigins) { try $0.list(of: Self.browserOrigin) }
    }

    private mutating func readIdentitySource(_ table: ConfigTable) throws {
        try table.read("identity_from", into: &identitySource) { try IdentitySource(parsing: $0.text()) }
        try table.read("identity_check", into: &identityCheck, as: Self.target)
        guard let identitySource else {
            if identityCheck != nil { throw table.error("identity_check", "it has no use without identity_from") }
            return
        }
        if listen == nil { throw table.error("identity_from", "only a gateway has this; set listen too") }
        if identity != nil { throw table.error("identity", "identity_from names each caller; remove one of the two") }
        guard case .header(let name) = identitySource else { return }
        if name.hasPrefix(JobOption.headerPrefix) {
            throw table.error("identity_from", "name a header that the server gets; those of netqueue are removed")
        }
        if !identityHeaders.contains(name) { identityHeaders.append(name) }
    }

    private mutating func readOfflineKeys(_ table: ConfigTable) throws {
        let found = try table.keysFound {
            try table.read("prefetch", into: &prefetch) { try Set($0.list(of: Self.target)).sorted() }
            try table.read("prefetch_every", into: &prefetchInterval) { try $0.positiveDuration() }
            try table.read("offline_page", into: &offlinePage) { try $0.fileContent(upTo: 1 << 20) }
        }
        if listen == nil, let key = found.first { throw table.error(key, "only a gateway has this; set listen too") }
        if cache == .off, !prefetch.isEmpty { throw table.error("prefetch", "it needs the cache, which is off") }
    }

    /// One path on the gateway, which may have a query.
    private static func target(_ setting: ConfigSetting) throws -> String {
        let target = try setting.text("a path in quotes, such as \"/me\"")
        try RawURL.validate(target: target)
        guard !target.contains("#"), !RawURL.hasParentSegment(target.cut(at: "?")?.before ?? target) else {
            throw setting.error("the path takes no fragment or \"..\"")
        }
        return target
    }

    private static func pathPrefix(_ setting: ConfigSetting) throws -> String {
        let path = try setting.text("a path in quotes, such as \"/login\"")
        try RawURL.validate(target: path)
        guard !path.utf8.contains(where: "?#*".utf8.contains) else {
            throw setting.error("a path covers everything beneath it, and takes no wildcard, query or fragment")
        }
        return path
    }

    private static func headerName(_ setting: ConfigSetting) throws -> Header.Name {
        let name = try setting.text()
        guard name.isToken else { throw setting.error("expected only a header's name, such as \"X-API-Key\"") }
        return Header.Name(name)
    }

    /// An origin for CORS. Schemes other than http are allowed for apps and extensions, as in `tauri://localhost`.
    private static func browserOrigin(_ setting: ConfigSetting) throws -> String {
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

extension AnswerRule {
    /// Reads the tables under `[[delivery.answer]]` or `[[upstream.NAME.answer]]`.
    fileprivate static func list(in setting: ConfigSetting) throws -> [AnswerRule] {
        guard case .array = setting.node.value else {
            throw setting.error("each rule needs a heading of its own with two brackets: [[\(setting.key)]]")
        }
        var rules = try setting.list(of: AnswerRule.init)
        for index in rules.indices { rules[index].name = "\(setting.key) #\(index + 1)" }
        return rules
    }

    private init(_ setting: ConfigSetting) throws {
        let table = try ConfigTable(setting)
        let statuses = try table["status"].map(Self.statuses)
        let json = try table["json"].map(Self.values)
        let body = try table["body"]?.text()
        let headers = try table["headers"].map(Self.headers)
        let means: Meaning.Kind? = try table["means"]?.choice()
        try table.refuseUnknownKeys()
        guard let means else {
            let meanings = Meaning.Kind.allCases.map(\.rawValue.quoted).joined(separator: ", ")
            throw table.error("means", "a rule must say what the answer means: one of \(meanings)")
        }
        self.init(status: statuses ?? [], json: json ?? [:], body: body, headers: headers ?? [:], means: Meaning(means))
        try validate()
    }

    private static func statuses(_ setting: ConfigSetting) throws -> [Int] {
        guard case .array(let items) = setting.node.value else { return [try setting.status()] }
        guard !items.isEmpty else { throw setting.error("the list is empty; leave it out to match every status") }
        return try setting.list { try $0.status() }
    }

    private static func values(_ setting: ConfigSetting) throws -> [String: JSON] {
        try members(of: setting, example: #"{ "/ok" = false }"#).reduce(into: [:]) { values, member in
            try member.converted { try JSON.validate(pointer: $0.node.key) }
            values[member.node.key] = try member.json()
        }
    }

    private static func headers(_ setting: ConfigSetting) throws -> Headers {
        Headers(
            try members(of: setting, example: #"{ Location = "/login" }"#).map { member in
                let header = Header(Header.Name(member.node.key), try member.text())
                try member.converted { _ in try header.validate() }
                return header
            })
    }

    private static func members(of setting: ConfigSetting, example: String) throws -> [ConfigSetting] {
        guard case .table(let members) = setting.node.value, !members.isEmpty else {
            throw setting.error("expected at least one condition in braces, as in \(example)")
        }
        return members.map(setting.member)
    }
}

extension ConfigSetting {
    fileprivate func json() throws -> JSON {
        switch node.value {
        case .string(let text): .string(text)
        case .integer(let number): JSON(number)
        case .real(let number) where number.isFinite: JSON(number)
        case .boolean(let flag): .bool(flag)
        case .array: .array(try list { try $0.json() })
        case .table(let members): .object(try members.reduce(into: [:]) { $0[$1.key] = try member($1).json() })
        case .real: throw error("JSON has no infinity and no NaN")
        case .dateTime: throw error("JSON has no dates; put it in quotes")
        }
    }
}
