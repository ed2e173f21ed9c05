# The part of BareMetalHost that the lab acts on. Other fields are dropped.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: baremetalhosts.metal3.io}
spec:
  group: metal3.io
  scope: Namespaced
  names: {kind: BareMetalHost, plural: baremetalhosts, shortNames: [bmh]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: State, type: string, jsonPath: .status.provisioning.state}
        - {name: Consumer, type: string, jsonPath: .spec.consumerRef.name}
        - {name: Online, type: boolean, jsonPath: .spec.online}
        - {name: Error, type: string, jsonPath: .status.errorType}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: &open {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              required: [online]
              properties:
                online: {type: boolean}
                disablePowerOff: {type: boolean}
                description: &text {type: string}
                bootMACAddress: *text
                bmc: *open
                rootDeviceHints: *open
                automatedCleaningMode: {type: string, default: metadata, enum: [metadata, disabled]}
                userData: &secret {type: object, properties: {name: *text, namespace: *text}}
                networkData: *secret
                metaData: *secret
                consumerRef:
                  type: object
                  properties:
                    apiVersion: *text
                    kind: *text
                    namespace: *text
                    name: *text
                    uid: *text
                    resourceVersion: *text
                    fieldPath: *text
                image:
                  type: object
                  required: [url]
                  properties:
                    url: *text
                    checksum: *text
                    checksumType: {type: string, enum: [md5, sha256, sha512, auto]}
                    format: {type: string, enum: [raw, qcow2, vdi, vmdk, live-iso]}
