import NetQueueCore
import NetQueueGateway
import NetQueueJobs

/// One `[[upstream.NAME.route]]`, split into what the queue reads and what the gateway reads. Both get every route,
/// so that both find the same one for a path.
struct RouteConfiguration {
    var delivery: Route
    var gateway: GatewayRoute

    static func list(in setting: ConfigSetting, hasGateway: Bool) throws -> [RouteConfiguration] {
        guard case .array = setting.node.value else {
            throw setting.error("each route needs a heading of its own with two brackets: [[\(setting.key)]]")
        }
        var paths: [PathPrefix] = []
        return try setting.list { member in
            let table = try ConfigTable(member)
            let route = try RouteConfiguration(table, hasGateway: hasGateway)
            guard !paths.contains(route.delivery.path) else {
                throw table.error("path", "an earlier route has the same path; put all of its keys in one")
            }
            paths.append(route.delivery.path)
            return route
        }
    }

    private init(_ table: ConfigTable, hasGateway: Bool) throws {
        let path = try table["path"]?.converted(by: Self.path)
        delivery = Route(path: path ?? PathPrefix("/"))
        gateway = GatewayRoute(path: delivery.path)
        try delivery.read(table)
        let gatewayKeys = try table.keysFound { try gateway.read(table) }
        gateway.ignoredQuery = delivery.ignoredQuery
        delivery.getsAreWrites = gateway.kind == .write || gateway.kind == .graphql
        try table.refuseUnknownKeys()
        guard path != nil else { throw table.error("path", "a route needs a path, such as \"/write\"") }
        if !hasGateway, let key = gatewayKeys.first {
            throw table.error(key, "only a gateway has this; set the upstream's listen too")
        }
    }

    private static func path(_ setting: ConfigSetting) throws -> PathPrefix {
        try PathPrefix(validating: setting.text("a path in quotes, such as \"/write\""))
    }
}

extension Route {
    fileprivate mutating func read(_ table: ConfigTable) throws {
        try table.read("ignore_query", into: &ignoredQuery) { try $0.list { try $0.name() } }
        try table.read("batch", into: &batch, as: BatchSettings.init)
        try table.read("compress", into: &compression) { try $0.choice() as Compression }
        try table.read("metered", into: &metered) { try $0.metering() }
        try table.read("upload", into: &upload) { try UploadKind(parsing: $0.text("\"tus\" or \"s3\"")) }
    }
}

extension BatchSettings {
    fileprivate init(_ setting: ConfigSetting) throws {
        let table = try ConfigTable(setting)
        let format: Format? = try table["format"]?.choice()
        self.init(format: format ?? .lines)
        try table.read("wrap", into: &wrap) { try $0.name() }
        try table.read("to", into: &to) { setting in
            let path = try setting.text("a path in quotes, such as \"/bulk\"")
            try Self.validate(path: path)
            return path
        }
        try table.read("max_jobs", into: &maxJobs) { try $0.integer(in: Self.maxJobsRange) }
        try table.read("max_size", into: &maxSize) { setting in
            let size = try setting.positiveSize()
            guard Self.maxSizeRange.contains(size) else {
                throw setting.error("a batch is built in memory, so at most \(Self.maxSizeRange.upperBound.asByteSize)")
            }
            return size
        }
        try table.read("wait", into: &wait) { try $0.duration() }
        try table.refuseUnknownKeys()
        guard format != nil else { throw table.error("format", #"a batch needs a format: "lines", "json" or "bytes""#) }
        if wrap != nil, format != .json { throw table.error("wrap", #"only the format "json" can be wrapped"#) }
    }
}

extension GatewayRoute {
    fileprivate mutating func read(_ table: ConfigTable) throws {
        try table.read("lane", into: &takesLane) { try $0.flag() }
        try table.read("collection", into: &collection) { try CollectionSettings($0) }
        try table.read("queue_after", into: &queueAfter) { try $0.duration() }
        try table.read("kind", into: &kind) { try $0.choice() as RouteKind }
        try table.read("queued", into: &queued, as: QueuedReply.init)
    }
}

extension QueuedReply {
    fileprivate init(_ setting: ConfigSetting) throws {
        self.init()
        let table = try ConfigTable(setting)
        try table.read("redirect", into: &redirect) { setting in
            let place = try setting.text()
            guard place == "referer" || place.isLocalPath else {
                throw setting.error("expected \"referer\", or a percent-encoded path on the gateway such as \"/sales\"")
            }
            return place == "referer" ? .referer : .path(place)
        }
        try table.read("status", into: &status) { try $0.integer(in: 200...299) }
        try table.read("body", into: &body) { try $0.text() }
        try table.read("content_type", into: &contentType) { setting in
            let type = try setting.text().trimmed
            try Header(.contentType, type).validate()
            guard type.contains("/") else { throw setting.error("expected a media type, such as \"text/plain\"") }
            return type
        }
        try table.refuseUnknownKeys()
        if !allowsBody, body?.isEmpty == false { throw table.error("body", "a \(status) cannot have a body") }
    }
}

extension CollectionSettings {
    fileprivate init(_ setting: ConfigSetting) throws {
        func pointer(_ setting: ConfigSetting) throws -> String {
            let text = try setting.text("a JSON Pointer in quotes, such as \"/data\"")
            try JSON.validate(pointer: text)
            return text
        }
        self.init()
        let table = try ConfigTable(setting)
        try table.read("id", into: &id) { try $0.name() }
        try table.read("id_type", into: &idType) { try $0.choice() }
        try table.read("items", into: &items, as: pointer)
        try table.read("record", into: &record, as: pointer)
        try table.refuseUnknownKeys()
    }
}
