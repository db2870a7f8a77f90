import NetQueueCore
import Testing

@testable import NetQueueJobs

@Suite struct PartitionTests {
    /// Swift takes the two spellings of "é" for equal, but keys are kept apart by bytes.
    @Test func aScopeIsReusedExactlyWhenMakingItAgainWouldGiveTheSame() {
        let names = ["caf\u{E9}", "cafe\u{301}"]
        let bases = names.map { JobTarget.Base.origin(Origin(isSecure: true, host: $0)) } + [.upstream("shop")]
        let identities = names.map { Identity(name: $0) } + [Identity(name: names[0], incarnation: "2"), nil]
        let partitions = bases.flatMap { base in
            (names + [nil]).flatMap { group in
                identities.flatMap { identity in
                    [nil, "shop"].map { Partition(base: base, upstream: $0, group: group, identity: identity) }
                }
            }
        }
        for old in partitions {
            let reused = partitions.filter {
                old.isMade(of: $0.base, upstream: $0.upstream, group: $0.group, identity: $0.identity)
            }
            #expect(reused.map(\.id) == [old.id])
        }
    }
}
