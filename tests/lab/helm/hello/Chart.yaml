apiVersion: v2
name: hello
version: 0.0.0 # set when it is packaged
