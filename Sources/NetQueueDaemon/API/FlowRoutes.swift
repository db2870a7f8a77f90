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
        let destination = try call["destination"].map { text in
            switch try JobTarget.Base(parsing: text) {
            case .origin(let origin): Destination(origin: origin, group: call["group"])
            case .upstream(let name):
                Destination(origin: try queue.settings.upstream(named: name).url.origin, group: call["group"])
            }
        }
        guard destination != nil || call["group"] == nil else { throw InputError("a group needs a destination") }
        let changed = try await queue.set(paused: paused, destination)
        return try .json(ChangeCount(changed: changed ? 1 : 0))
    }
}
