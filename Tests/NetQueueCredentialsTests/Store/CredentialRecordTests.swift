import FoundationEssentials
import NetQueueCore
import NetQueueStorage
import NetQueueSystem
import Testing

@testable import NetQueueCredentials

struct CredentialRecordTests {
    private func record(_ kind: CredentialKind, _ text: String) throws -> CredentialRecord {
        var record = CredentialRecord(
            incarnation: "i", origins: [shop], secret: try Secret(kind, from: Data(text.utf8)))
        record.revision = "r"
        return record
    }

    @Test(arguments: [(CredentialKind.webhookSecret, "whsec_YQ=="), (.oauth2, TokenServer.grant)])
    func whatFormat1CanHoldIsStillWrittenInIt(kind: CredentialKind, text: String) throws {
        #expect(try RecordReader(checked: record(kind, text).data, version: 1).version == 1)
    }

    @Test(arguments: [
        (
            CredentialKind.webhookSecret, "whsec_YQ==\nwhsec_Yg==",
            "BAJpAihodHRwczovL3Nob3AuZXhhbXBsZQ4EAmECYgJyAAAAAO3phjqvfpqFnSGPzrh322Q="
        ),
        (
            .oauth2, #"{"token_url": "https://a.example", "refresh_token": "t", "params": {"resource": "x"}}"#,
            "BAJpAihodHRwczovL3Nob3AuZXhhbXBsZQwkaHR0cHM6Ly9hLmV4YW1wbGUvAAACAnQAAAACEHJlc291cmNlAngCcgAAAADmHqHz17G+8RZQgbyqImp5"
        ),
    ])
    func format2StaysReadable(kind: CredentialKind, text: String, stored: String) throws {
        #expect(try CredentialRecord(#require(Data(base64Encoded: stored))) == record(kind, text))
        #expect(try record(kind, text).data.base64EncodedString() == stored)
    }

    @Test func aNewerRecordIsNeitherDamagedNorReplaced() async throws {
        let storage = TransientStorage()
        let store = try await CredentialStore(storage: storage)
        let newer = RecordWriter(version: 50).checkedData
        await storage.write(newer, for: "credential/shop")

        let error = await #expect(throws: StorageError.self) {
            try await store.set("shop", to: .bearer("t"), origins: [shop])
        }
        #expect(error?.kind == .unavailable && error?.description.contains("newer") == true)
        await #expect(throws: StorageError.self) { try await CredentialStore(storage: storage) }
        #expect(await storage.read("credential/shop") == newer)
    }
}
