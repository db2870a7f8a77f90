import FoundationEssentials
import NetQueueCore
import NetQueueHTTPServer
import NetQueueJobs
import NetQueueWire

/// Serves `/v1/link`, which shows the link and sets whether it is metered.
struct LinkRoute {
    private static let maxBodySize = 1024

    let components: DaemonComponents

    func respond(to request: APIRequest) async throws -> RawResponse {
        guard request.method == .get || request.method == .put else { return .methodNotAllowed([.get, .put]) }
        try request.allow([])
        let mode = request.method == .put ? try await Self.mode(in: request) : nil
        let link = components.queue.link
        if mode ?? link.refreshed().saved.mode == .auto { await components.networkManager.refresh() }
        if let mode { try await components.queue.setLinkMode(mode) }
        return try .json(LinkView(link))
    }

    private static func mode(in request: APIRequest) async throws -> NetworkLink.Mode {
        let body = try await request.body(upTo: maxBodySize)
        guard let change = try? WireCoding.decode(LinkChange.self, from: body) else {
            throw InputError(#"the body must be JSON such as {"mode": "metered"}"#)
        }
        return try NetworkLink.Mode(word: change.mode, "mode")
    }
}

extension LinkView {
    init(_ link: NetworkLink) {
        let state = link.refreshed()
        self.init(mode: state.saved.mode, reason: state.reason)
        metered = state.condition != .unmetered
        used = state.saved.usage.total
        sent = state.saved.usage.sent
        received = state.saved.usage.received
        periodSeconds = state.settings.period.seconds
        budget = state.settings.budget?.size
        overBudget = state.condition == .overBudget
        budgetReturnsAt = state.budgetReturnsAt.map { link.time.now + ($0 - link.time.uptime).seconds }
        bandwidth = state.settings.bandwidth
    }
}

extension NetworkLink.State {
    fileprivate var reason: String {
        guard saved.mode == .auto else { return "set by an operator" }
        return switch detection {
        case .noNetworkManager: "NetworkManager is not running"
        case .unknown: "NetworkManager does not know"
        case .yes, .no: "NetworkManager says so"
        case .guessYes, .guessNo: "NetworkManager guesses so"
        }
    }
}
