import NetQueueCore
import NetQueueGateway
import NetQueueJobs
import Testing

struct RecordChangeTests {
    private static let patches: [JSON] = [
        ["a": .null], ["a": 1], ["a": ["x": 1]], ["a": ["x": .null, "y": [.null]]], ["a": ["x": ["z": 2]], "b": 2], [:],
    ]

    @Test func aMergePatchRemovesMergesAndReplaces() {
        let change = RecordChange(mergePatch: ["a": .null, "b": ["x": 2, "y": .null], "c": [3], "d": ["e": .null]])
        #expect(
            change.applied(to: ["a": 1, "b": ["y": 1, "z": 1], "c": [1, 2]]) == [
                "b": ["x": 2, "z": 1], "c": [3], "d": [:],
            ])
    }

    @Test func composedPatchesDoWhatTheyDoOneByOne() {
        let record: JSON = ["a": ["old": true, "x": ["old": true]], "b": 1]
        let changes = Self.patches.map(RecordChange.init(mergePatch:))
        for first in changes {
            for second in changes {
                for third in changes {
                    let composed = RecordChange(json: first.followed(by: second).followed(by: third).json)
                    #expect(
                        composed.applied(to: record) == third.applied(to: second.applied(to: first.applied(to: record)))
                    )
                }
            }
        }
    }

    @Test func aPatchDoesNotBringBackADeletedRecord() {
        #expect(RecordChange.remove.followed(by: RecordChange(mergePatch: ["a": 1])) == .remove)
    }

    @Test(arguments: CollectionSettings.IDType.allCases, [1, 12_345, 15_000_000_000, 1 << 50])
    func aTemporaryIDLeadsBackToItsJob(type: CollectionSettings.IDType, sequence: Int) {
        let text = TemporaryID.text(for: JobID(sequence: sequence, nonce: (1 << 45) - 1), as: type)
        #expect(TemporaryID.sequence(in: text.utf8) == sequence)
        #expect(Int(text) ?? 0 < 1 << 53)
    }
}
