import FoundationEssentials
import NetQueueJobs
import NetQueueWire
import Testing

struct OpenEnumTests {
    @Test func aJobWithAReasonFromALaterDaemonIsRead() throws {
        let id = JobID(sequence: 1, nonce: 1)
        var job = JobView(id: id, state: .failed, method: "GET", url: "u", target: "u", key: "k", createdAt: Date())
        job.reason = OpenEnum(.rejected)
        let reason = try reading(job, with: "rejected", as: "quarantined").reason
        #expect(reason?.rawValue == "quarantined" && reason?.known == nil)
        #expect(try reading(job, with: "rejected", as: "expired").reason?.known == .expired)
    }

    @Test func aDestinationInAStateFromALaterDaemonIsRead() throws {
        let place = StatusView.Destination(origin: "https://shop.example", state: .offline)
        let state = try reading(place, with: "offline", as: "metered").state
        #expect(state.rawValue == "metered" && state.known == nil)
    }

    private func reading<View: Codable>(_ view: View, with word: String, as other: String) throws -> View {
        let json = String(decoding: try WireCoding.encode(view), as: UTF8.self).replacing(word, with: other)
        return try WireCoding.decode(View.self, from: Data(json.utf8))
    }
}
