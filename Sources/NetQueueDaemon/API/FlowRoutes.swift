import NetQueueCore
import NetQueueJobs
import NetQueueWire

/// `/v1/flush`, `/v1/pause` and `/v1/resume`.
struct FlowRoutes: Sendable {
    let queue: JobQueue

    func flush(_ call: Call) async throws -> RawResponse {
        try call.allow([])
        return try .json(ChangeCount(changed: await queue.flush()))
    }

    func set(paused: Bool, _ call: Call) async throws -> RawResponse {
        try call.allow(["destination", "group"])
        try call.requireValues()
        var options = JobOptions()
        if let group = call["group"] { try options.set(.group, to: group, named: "group") }
        let destination = try call["destination"].map { text in
            switch try JobTarget.Base(parsing: text) {
            case .origin(let origin): Destination(origin: origin, group: options.group)
            case .upstream(let name):
                Destination(origin: try queue.settings.upstream(named: name).url.origin, group: options.group)
            }
        }
        guard destination != nil || options.group == nil else { throw InputError("a group needs a destination") }
        let changed = try await queue.set(paused: paused, destination)
        return try .json(ChangeCount(changed: changed ? 1 : 0))
    }
}
